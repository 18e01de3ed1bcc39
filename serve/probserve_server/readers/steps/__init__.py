"""Files of a policy's steps: observations of any form, and the actions and flags beside them."""
