"""Video decoding, tracker files and cropping."""
