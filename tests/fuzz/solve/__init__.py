"""The fuzzer's mode for `solve`, `path` and their derivatives, in default float32.

    python -m tests.fuzz --solve --seeds 0:50 --jobs 2
    python -m tests.fuzz --solve --seeds 12 --set 3

A seed draws one program, which is compiled once and run on several data sets. With
`program = programs.draw(12)` and `data = datasets.draw(program, 3)`,
`calls.Caller(program)(data)` returns the fits and the gradients.
"""
