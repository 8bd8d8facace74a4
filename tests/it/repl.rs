//! The REPL, on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nix::libc;
use nix::pty::{Winsize, openpty};

use crate::cli::synopsis;

struct Terminal {
    child: Child,
    keys: File,
    screen: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    fn open(home: &Path) -> Self {
        let pty = openpty(&Winsize { ws_row: 50, ws_col: 300, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let mut command = synopsis(&[]);
        command
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .env("HOME", home)
            .env("TERM", "xterm")
            .current_dir(home);
        // SAFETY: both calls are async-signal-safe. They make the terminal the child's own, so that Ctrl-C signals it.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        let (keys, (sender, screen)) = (File::from(pty.master), channel());
        let mut display = keys.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(read @ 1..) = display.read(&mut bytes) {
                let _ = sender.send(bytes[..read].to_vec());
            }
        });
        let mut terminal = Self { child: command.spawn().unwrap(), keys, screen, unread: vec![] };
        terminal.wait_for("synopsis> ");
        terminal
    }

    /// Gives all that was shown before `text`.
    fn wait_for(&mut self, text: &str) -> String {
        loop {
            let shown = String::from_utf8_lossy(&self.unread).into_owned();
            if let Some((before, after)) = shown.split_once(text) {
                self.unread = after.into();
                return before.to_string();
            }
            let more = self.screen.recv_timeout(Duration::from_secs(60));
            self.unread.extend(more.unwrap_or_else(|_| {
                panic!("no {text:?} in {:?}", shown.lines().rev().take(20).collect::<Vec<_>>())
            }));
        }
    }

    fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Types `keys`, and waits for `text` and the next prompt. Gives what was shown.
    fn expect(&mut self, keys: &str, text: &str) -> String {
        self.press(keys);
        self.wait_for(text) + text + &self.wait_for("synopsis> ")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_session_at_the_prompt() {
    let home = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(home.path());
    terminal.expect("CREATE TABLE purchases AS\rSELECT value % 2 AS warehouse,\r'<b>' || (value % 4) AS kind\rFROM range(100);\r", "Done in");

    // A function, a table, a column and an option, each completed by Tab.
    let profiles = terminal
        .expect("SELECT * FROM nmf_\t(purch\t, [wareh\t, kind], 2, resta\t9, name => 'c');\r", "12 rows in");
    assert!(profiles.contains("\x1b[1;34mSELECT"), "{profiles}");

    terminal.expect("SELECT nothing;\r", "Error: ");
    terminal
        .expect("SELECT count(*) FROM c WHERE warehouse = 1 AND kind = '<b>1';\r", "Estimated by the cube c");
    assert!(!terminal.expect("SELECT count(*) FROM c;\r", "1 row in").contains("Estimated"));
    terminal.expect("SELECT * FROM range(1000);\r", "40 of 1000 rows");

    let table = "(SELECT value % 97 AS a, value * value % 101 AS b FROM range(5000))";
    terminal.press(&format!(
        "SELECT * FROM nmf_fit({table}, [a, b], 90, restarts => 100000, name => 'c', replace => true);\r"
    ));
    terminal.wait_for("% computing");
    terminal.expect("\x03", "cancelled");
    terminal.expect("SELECT count(*) + 11 FROM c;\r", " 111 |");

    terminal.expect("\\d\r", "nmf cube");
    terminal.expect("\\d c\r", "A cube by warehouse, kind.");
    terminal.expect("\\h nmf_fit\r", "mixture of M components");
    terminal.expect("\\plot c\r", "100% █████████");
    terminal.expect("\\plot c c.svg\r", "Wrote c.svg");
    assert!(std::fs::read_to_string(home.path().join("c.svg")).unwrap().contains("&lt;b&gt;3"));
    for (name, _) in datafusion_synopsis::table_functions() {
        terminal.expect(&format!("\\h {name}\r"), &format!("{name}("));
    }

    terminal.press("\\q\r");
    assert!(terminal.child.wait().unwrap().success());
    assert!(
        std::fs::read_to_string(home.path().join(".synopsis_history")).unwrap().contains("FROM range(100)")
    );
}

#[test]
fn commands_mix_with_sql_and_never_finish_it() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("t.sql"), "CREATE TABLE t AS SELECT 7 AS \"Two words\";").unwrap();
    let mut terminal = Terminal::open(home.path());
    terminal.expect("\\i t.sql\r", "Done in");
    terminal.expect("SELECT \"Two w\t * 6 FROM t;\r", " 42 |");

    terminal.press("DELETE FROM t\r");
    terminal.wait_for("end the statement with ;");
    assert!(terminal.expect("\\timing\r", "\\timing is off").contains("was not run"));
    // A paste, whose string has a line that looks like a command.
    let pasted =
        terminal.expect("\x1b[200~SELECT length('\n\\q\n') * 111 FROM t;\n\\d\x1b[201~\r", "| table");
    assert!(pasted.contains(" 444 |") && !pasted.contains("row in"), "{pasted}");
}

#[test]
fn wide_results_fit_the_terminal() {
    let home = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(home.path());
    let wide = |rows: usize| {
        format!(
            "SELECT value AS a, repeat('x', 200) AS b, repeat('y', 200) AS c, 5 AS d FROM range({rows});\r"
        )
    };
    let narrowed = terminal.expect(&wide(9), "No room for c.");
    assert!(narrowed.contains("| 8 | xxx") && narrowed.contains("xxx | 5 |"), "{narrowed}");
    terminal.expect(&wide(1), "| c | yyy");
    terminal.expect("\\x\r", "\\x is on");
    terminal.expect(&wide(9), "| a | 8 ");
}
