"""`python -m videocontrolnet`, as torchrun starts it."""

from videocontrolnet.apps.cli import main

if __name__ == "__main__":
    main()
