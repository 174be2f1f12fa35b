"""`biorestore forget`: finding and erasing one person's images in every store."""
