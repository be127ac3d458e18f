"""What every part of the package uses: checks of arguments, optional libraries and Pillow."""
