"""SAM3D, and the morphable model, renderer and regressor that make its prior."""
