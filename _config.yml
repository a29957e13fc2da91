title: "stlkit: learning from transformations"
author: The stlkit authors
copyright: "2026"
only_build_toc_files: true
bibtex_bibfiles: [book/references.bib]

# Set it with `stlkit link ADDRESS`, which also tells the notebooks where to install from.
repository:
  url: ""
  branch: main

execute:
  execute_notebooks: "off" # papermill has executed them

html:
  home_page_in_navbar: true

sphinx:
  recursive_update: true
  config:
    # Jupyter Book's defaults, less sphinx_thebe, which throws a script error on every page.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinxcontrib.bibtex
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - stlbook.pages
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [narrow.js, highlight.js]
    html_context:
      default_mode: auto # the theme has none, and reports an error
    html_show_search_summary: false # excerpts.js takes its place
    html_theme_options:
      use_download_button: false # from disk it opens a tab of JSON; stlbook/pages.py takes its place
      navbar_persistent: [] # else search appears twice, and the sidebar is dead on phones
    # Linking to other libraries' classes would need the network, and Reading is not public.
    nitpick_ignore_regex: [["py:class", '(torch|numpy|pandas|collections)\..*|.*\.Reading']]
    autodoc_typehints: none
    autodoc_member_order: bysource
    napoleon_use_ivar: true
    myst_heading_anchors: 2
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    # A widget appears in its plain HTML form, which needs no kernel and no network.
    nb_ipywidgets_js: {}
