"""`biorestore restore`: a folder of images in, restored images and results.csv out."""
