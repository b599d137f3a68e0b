"""`python -m tracewire` is the `tracewire` command."""

from ._cli import main

if __name__ == "__main__":
    main()
