"""What needs concrete data: storage, threads, sharing work between fits, escalation.

It runs the solvers' own steps one at a time. Products with the data happen where the
data lives, and feature-sized work happens on the host.
"""
