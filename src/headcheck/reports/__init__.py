"""A Report, shown three ways. Import only the one you need: `html` loads jinja2 and pygments.

terminal.render(report, verbose=False) -> str     one screen; terminal.closing(report) is its last line
serial.dumps(reports) -> str, serial.loads(text)  the JSON of --json; to_data and from_data for one report
html.page(reports) -> str                         one self-contained page
"""
