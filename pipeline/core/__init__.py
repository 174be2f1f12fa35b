"""What every stage needs: paths, parameters, its journal, progress, seeds and downloads."""
