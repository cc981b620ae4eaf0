"""Kernels for messages over the joint states of some chains.

A message is one row. The last few chains make a small inner group, whose joint states are padded
to whole vectors; each other chain is an outer axis. See `layout.py`.
"""
