"""Managers and their etcd that die or freeze."""
