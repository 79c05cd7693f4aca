"""Puts Qualcomm's libraries in a frozen app. Nothing imports their package."""

from PyInstaller.utils.hooks import collect_all

datas, binaries, _ = collect_all("onnxruntime_qnn")
