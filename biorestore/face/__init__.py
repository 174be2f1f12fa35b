"""One photograph: face detection, alignment and restoration."""
