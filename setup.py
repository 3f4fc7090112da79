from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["keras_lowdose*"]),
        "keras_lowdose.cli",
        "keras_lowdose.export",
    ]
)
