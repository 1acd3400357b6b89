"""The third stage: the field that joins the blocks' likelihoods into a posterior."""
