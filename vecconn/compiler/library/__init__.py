"""Python's and NumPy's routines, written in the Python that we compile.

Nothing here runs as Python, apart from what is passed to `fold` or `in_python`. A routine is typed
anew for each kind of argument, so `isinstance`, `known` and loops over tuples cost nothing at run
time. `everything` imports all the modules, which registers their rules.
"""
