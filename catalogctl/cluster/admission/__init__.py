"""Decides which pods may run in a namespace. The webhook answers at these paths."""

PATH = "/validate"
# The API server asks here about namespaces that have a product label. A replica whose watch lags then refuses,
# where at PATH it would take the namespace for an ordinary one.
LABELLED_PATH = f"{PATH}/labelled"
