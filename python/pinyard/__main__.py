"""`python -m pinyard PROGRAM`."""

from ._install.command import main

if __name__ == "__main__":
    main()
