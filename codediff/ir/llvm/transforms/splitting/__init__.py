"""A group of lanes stands for each thread, and shares out the trips of its long loops."""
