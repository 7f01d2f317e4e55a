"""Files and data frames to samples."""
