"""From images and masks to a model: sampling, fitting a plan, and choosing the plan."""
