"""The projects and exports of annotation tools."""
