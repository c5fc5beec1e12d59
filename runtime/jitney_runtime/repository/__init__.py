"""Finding models on disk, and keeping the loaded ones."""
