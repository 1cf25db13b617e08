"""The pure entry points, which `jit`, `vmap` and `grad` go through."""
