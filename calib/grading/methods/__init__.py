"""One file a grader. `calib.grading.registry` names them."""
