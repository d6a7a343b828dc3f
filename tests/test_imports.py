"""import-linter keeps the folders in layers. This keeps the files inside them free of cycles."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_directly_or_through_others():
    # grimp also sees the imports inside functions and under TYPE_CHECKING.
    graph = grimp.build_graph("leapp_build", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "leapp_build.engine.store.shared" in imports["leapp_build.engine.context"]
    TopologicalSorter(imports).prepare()  # Its CycleError lists the files.
