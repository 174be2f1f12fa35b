"""`python -m biorestore`, which prefers the code in the current folder, as DVC's stages must."""

from biorestore.cli import main

if __name__ == "__main__":
    main()
