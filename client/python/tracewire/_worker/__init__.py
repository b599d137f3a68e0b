"""The Python half of a worker; pyhost/ is the other, and its module is `_handlers.worker`.

A worker that has crashed is back sooner the less it imports. So at start-up this package loads
nothing that the interpreter has not, and what needs more is imported when it is first used.
"""
