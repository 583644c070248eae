import os
import shutil
import subprocess
import sys
import threading


def test_each_save_is_checked_and_compared_with_the_last_also_in_a_folder_made_anew(write, tmp_path):
    command = [sys.executable, "-m", "headcheck", "check", "--watch", write("unscaled", "mine.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        give_up = threading.Timer(240, watcher.kill)
        give_up.start()

        def screen():
            lines = []
            for line in watcher.stdout:
                if line.startswith("Watching"):
                    break
                lines.append(line)
            return "".join(lines)

        try:
            assert "error[scale-missing]" in screen()
            write("right", "mine.py")
            fixed = screen()
            write("weak", "mine.py")
            still = screen()
            if os.name != "nt":  # Windows cannot delete a folder that is in use
                shutil.rmtree(tmp_path)
                assert "Waiting for it to come back" in watcher.stdout.readline()
                tmp_path.mkdir()
            write("unscaled", "mine.py")
            broken = screen()
        finally:
            give_up.cancel()
            watcher.kill()
    assert fixed.index("Passes now: CausalHead") < fixed.index("Fixed: scale-missing in CausalHead")
    assert "PASSED mine.py" in fixed
    assert "Still passes: CausalHead" in still and "Fails now: CausalHead" in broken
    assert "Broke: scale-missing in CausalHead" in broken
