"""Moves the large messages of an unmodified program through a pool.

The standard classes keep their pipes, locks and threads. Lowest first:

    state, imports   what is switched on and counted; calls that follow a module's import
    pools            the process tree's pool, and its table
    offers           how a pipe's reader finds a block that its writer offers
    pickles          pickles into a block, and out of one
    pipes            a message on a pipe, which any reader can read
    stdlib, worker_pools, loky, pytorch   what is replaced in each library
    setup, context, command   `install`, `get_context` and `python -m pinyard`
"""
