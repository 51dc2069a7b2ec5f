"""What differs between a directory and an S3 bucket."""
