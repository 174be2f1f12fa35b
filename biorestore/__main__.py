"""`python -m biorestore`, which DVC calls with whichever Python comes first on PATH."""

import sys

if __name__ == "__main__":
    try:
        from biorestore.cli import main

        main()
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {sys.executable} has no {error.name}: activate biorestore's venv first.")
