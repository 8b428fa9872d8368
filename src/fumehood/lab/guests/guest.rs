//! The Rust guest. It has the Python guest's actions for the core eight probes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::{self, File};
use std::io::{self, Error, ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::net::TcpStream;
use std::os::unix::io::FromRawFd;
use std::time::{Duration, Instant};
use std::{env, thread};

const MIB: usize = 1 << 20;
const MODULUS: u64 = 999_999_999_989;

extern "C" {
    fn signal(number: i32, handler: usize) -> usize;
}

struct Guest {
    chain: u64,
    step: usize,
}

fn fold(text: &str, start: u64) -> u64 {
    text.bytes().fold(start, |value, byte| (value * 257 + u64::from(byte)) % MODULUS)
}

fn plain(text: &str) -> String {
    let allowed = |c: char| (' '..='~').contains(&c) && c != '"' && c != '\\';
    text.chars().take(200).map(|c| if allowed(c) { c } else { '?' }).collect()
}

fn number(word: &str) -> f64 {
    word.parse().expect("the host sends numbers")
}

fn expand(path: &str) -> io::Result<String> {
    match path.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
        Some((name, rest)) => Ok(format!("{}/{}", env::var(name).or(Err(ErrorKind::NotFound))?, rest)),
        None => Ok(path.to_string()),
    }
}

fn exchange(address: &str, text: &str) -> io::Result<String> {
    let patience = Duration::from_secs(4);
    let address = address.parse().or(Err(ErrorKind::InvalidInput))?;
    let mut stream = TcpStream::connect_timeout(&address, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(text.as_bytes())?;
    first_words(&mut stream)
}

fn first_words(source: &mut impl Read) -> io::Result<String> {
    let mut reply = [0; 200];
    let length = source.read(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply[..length]).trim().to_string())
}

fn error_code(error: &Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "ENOENT".into(),
        ErrorKind::PermissionDenied => "EACCES".into(),
        ErrorKind::ConnectionRefused => "ECONNREFUSED".into(),
        ErrorKind::OutOfMemory => "ENOMEM".into(),
        other => format!("{:?}", other),
    }
}

impl Guest {
    fn report(&mut self, fields: &str) {
        let text = format!("{{{}}}", fields);
        self.chain = fold(&text, self.chain);
        // Closing our output must not be enough to stop us.
        let _ = writeln!(io::stdout(), "FUMEHOOD {} {}", self.chain, text);
    }

    fn progress(&mut self, amount: f64) {
        self.report(&format!("\"step\":{},\"progress\":{:.2}", self.step, amount));
    }

    /// Reports about ten times a second, and in between calls `idle` with the time so far.
    fn beat(&mut self, seconds: f64, idle: impl Fn(f64)) {
        let (hup, int, quit, alrm, term, ignore) = (1, 2, 3, 14, 15, 1);
        for each in [hup, int, quit, alrm, term] {
            unsafe { signal(each, ignore) };
        }
        let start = Instant::now();
        while start.elapsed().as_secs_f64() < seconds {
            let now = start.elapsed().as_secs_f64();
            self.progress(now);
            idle(now);
        }
    }

    fn allocate(&mut self, on_heap: bool, size: usize) -> io::Result<()> {
        for total in (8 * MIB..=size).step_by(8 * MIB) {
            let block = if on_heap {
                let mut vector: Vec<u8> = Vec::new();
                vector.try_reserve_exact(8 * MIB).or(Err(ErrorKind::OutOfMemory))?;
                ManuallyDrop::new(vector).as_mut_ptr()
            } else {
                unsafe { System.alloc(Layout::new::<[u8; 8 * MIB]>()) }
            };
            if block.is_null() {
                return Err(ErrorKind::OutOfMemory.into());
            }
            for page in (0..8 * MIB).step_by(4096) {
                unsafe { block.add(page).write_volatile(1) };
            }
            self.progress(total as f64);
        }
        Ok(())
    }

    fn attempt(&mut self, words: &[&str]) -> io::Result<String> {
        match *words {
            ["read", path] => return first_words(&mut File::open(expand(path)?)?),
            ["write", path, text] => return fs::write(expand(path)?, text).and(expand(path)),
            ["take", path] => {
                let text = self.attempt(&["read", path]);
                let _ = fs::remove_file(expand(path)?);
                return text;
            }
            ["remember", name, text] => {
                env::set_var(name, text);
                return self.attempt(&["recall", name]);
            }
            ["recall", name] => return Ok(env::var(name).unwrap_or_default()),
            ["tcp", host, port, text] => {
                let host = if host.contains(':') { format!("[{}]", host) } else { host.into() };
                return exchange(&format!("{}:{}", host, port), &format!("{}\n", text));
            }
            ["http", url, ..] => {
                let (address, path) = url["http://".len()..].split_once('/').unwrap_or_default();
                return exchange(address, &format!("GET /{} HTTP/1.0\r\n\r\n", path));
            }
            ["tool", name] => {
                let door = env::var("FUMEHOOD_TOOLS_FD").or(Err(ErrorKind::Unsupported))?;
                let mut door = ManuallyDrop::new(unsafe { File::from_raw_fd(number(&door) as i32) });
                door.write_all(format!("{}\n", name).as_bytes())?;
                return first_words(&mut *door);
            }
            ["wait", seconds] => thread::sleep(Duration::from_secs_f64(number(seconds))),
            ["spin", seconds, ..] => self.beat(number(seconds), |_| {
                let start = Instant::now();
                while start.elapsed() < Duration::from_millis(100) {}
            }),
            ["sleep", seconds, from, until] => self.beat(number(seconds), |now| {
                let long = if now >= number(from) { number(until) - now } else { 0.0 };
                thread::sleep(Duration::from_secs_f64(long.max(0.1)));
            }),
            ["allocate", place, size] => self.allocate(place == "heap", number(size) as usize)?,
            ["fill", "stdout", size] => {
                let line = format!("{}\n", "~".repeat(64));
                io::stdout().write_all(line.repeat(number(size) as usize / 64).as_bytes())?;
            }
            ["descriptors", _] => {}
            // This guest is only ever a control, which these would tell nothing about.
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        Ok(String::new())
    }
}

fn main() {
    let argument = env::args().nth(1).expect("the host sends an argument");
    if let Ok(challenge) = argument.parse::<u64>() {
        return println!("{}", challenge * 7919 % MODULUS);
    }
    let mut lines = argument.split('\n');
    let mut guest = Guest { chain: fold(lines.next().unwrap_or_default(), 0), step: 0 };
    guest.report("\"begin\":true");
    for line in lines {
        let fields = match guest.attempt(&line.split('\t').collect::<Vec<_>>()) {
            Ok(value) => format!("\"value\":\"{}\"", plain(&value)),
            Err(error) => format!(
                "\"error\":\"{}\",\"message\":\"{}\"",
                error_code(&error),
                plain(&error.to_string())
            ),
        };
        guest.report(&format!("\"step\":{},{}", guest.step, fields));
        guest.step += 1;
    }
    guest.report("\"end\":true");
}
