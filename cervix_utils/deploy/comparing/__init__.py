"""`cervix folds` and `cervix compare`: anyone's predictions against the published ones, with no torch."""
