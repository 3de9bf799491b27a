"""The features that ensembles derive from columns of many categories."""
