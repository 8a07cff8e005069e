//! A service that is slow to start: it answers HTTP on `PORT`, or 8080, only once it has used `CPU_MS` of processor time.
//!
//! `THREADS` threads share that work, and `TAIL_MS` more is used after it has begun to answer, as a JIT would.
//! `WAIT_MS` pass before any of it, as they would for a database.
//! With `EXIT_MS` it fails after that time, wherever it has got to.
//! `PROVIDES` names a file that it locks once it answers. It fails halfway if the file that `NEEDS` names is not locked.
//! A request for `/work/N` takes N milliseconds of processor time.
//! `slowstart pause` does nothing until it is stopped, which is all that a sandbox image needs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, hint, process, thread};

/// Only an emulated guest has it. Reading it takes the guest's processor time and next to none of the host's.
const HOLD_CPU: &str = "/proc/hold_cpu";

fn main() -> io::Result<()> {
    libc::exit_on_sigterm();
    while env::args().nth(1).as_deref() == Some("pause") {
        thread::park();
    }
    if let lifetime @ 1.. = setting("EXIT_MS", 0)? {
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(lifetime));
            process::exit(1)
        });
    }
    let startup = Duration::from_millis(setting("CPU_MS", 0)?);
    let tail = Duration::from_millis(setting("TAIL_MS", 0)?);
    thread::sleep(Duration::from_millis(setting("WAIT_MS", 0)?));
    for _ in 1..setting("THREADS", 1)? {
        thread::spawn(move || work_until(startup));
    }
    work_until(startup / 2);
    if lock_file("NEEDS")?.is_some_and(|file| file.try_lock_shared().is_ok()) {
        process::exit(1);
    }
    work_until(startup);
    let provided = lock_file("PROVIDES")?;
    provided.iter().try_for_each(File::lock)?;
    thread::spawn(move || work_until(startup + tail));

    for mut probe in TcpListener::bind(format!("0.0.0.0:{}", setting("PORT", 8080)?))?.incoming().flatten() {
        // A prober that has given up is no reason to stop serving.
        let mut request = [0; 2048];
        let _ = probe.read(&mut request);
        let work = String::from_utf8_lossy(&request)
            .strip_prefix("GET /work/")
            .and_then(|rest| rest.split(' ').next()?.parse().ok());
        work_until(libc::process_cpu_time() + Duration::from_millis(work.unwrap_or(0)));
        let _ = probe.write_all(b"HTTP/1.0 204 No Content\r\n\r\n");
    }
    Ok(())
}

fn setting(name: &str, default: u64) -> io::Result<u64> {
    env::var(name)
        .map_or(Ok(default), |text| text.parse().map_err(|error| io::Error::other(format!("{name}={text}: {error}"))))
}

fn lock_file(setting: &str) -> io::Result<Option<File>> {
    env::var_os(setting).map(File::create).transpose()
}

fn work_until(total: Duration) {
    static HOLD: LazyLock<Option<File>> = LazyLock::new(|| File::open(HOLD_CPU).ok());
    while libc::process_cpu_time() < total {
        // A read at an offset takes no lock on the file, so threads hold their CPUs side by side.
        if HOLD.as_ref().is_none_or(|file| file.read_at(&mut [0], 0).is_err()) {
            for step in 0..100_000_u32 {
                hint::black_box(step);
            }
        }
    }
}

/// The standard library has neither signal handlers nor a CPU clock, and this program is built without crates.
#[allow(unsafe_code)]
mod libc {
    use std::ffi::{c_int, c_long};
    use std::time::Duration;

    const SIGTERM: c_int = 15;

    // SAFETY: the signatures are those of the C library, and `clock` and `_exit` have no preconditions.
    unsafe extern "C" {
        safe fn clock() -> c_long;
        safe fn _exit(status: c_int) -> !;
        fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    }

    pub fn process_cpu_time() -> Duration {
        Duration::from_micros(clock() as u64)
    }

    /// The kernel drops signals for which a container's first process has no handler.
    pub fn exit_on_sigterm() {
        extern "C" fn exit(number: c_int) {
            _exit(128 + number)
        }
        // SAFETY: the handler calls only `_exit`, which is async-signal-safe.
        unsafe { signal(SIGTERM, exit) };
    }
}
