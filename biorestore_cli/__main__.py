"""`python -m biorestore_cli`, which DVC calls with whichever Python comes first on PATH."""

import sys

if __name__ == "__main__":
    try:
        from biorestore_cli.main import main

        main()
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {sys.executable} has no {error.name}: activate biorestore's venv first.")
