"""For MkDocs: the README is the first page, and the examples' scripts are served beside the gallery."""

from pathlib import Path

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    from mkdocs.structure.files import File

    readme = (ROOT / "README.md").read_text("utf-8").replace("docs/", "")
    files.append(File.generated(config, "index.md", content=readme))
    for script in ROOT.glob("examples/**/*.py"):
        files.append(File.generated(config, script.relative_to(ROOT).as_posix(), abs_src_path=str(script)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../examples/", "](examples/")
