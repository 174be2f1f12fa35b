import os
import tempfile

# Before Prefect reads its settings: no server, and none of the user's profiles.
os.environ.pop("PREFECT_API_URL", None)
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="prefect")
