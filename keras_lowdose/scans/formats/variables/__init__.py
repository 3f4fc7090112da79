"""Files of named arrays, of which one is the image: MATLAB and .npz."""
