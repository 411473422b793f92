import os

# The expected values were computed on a CPU, and no test may download weights.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["HF_HUB_OFFLINE"] = "1"
