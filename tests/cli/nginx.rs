//! A real nginx on loopback, with TLS.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

/// It is killed when it is dropped.
pub(crate) struct Nginx {
    child: Child,
    /// `127.0.0.1:PORT`, which speaks TLS.
    pub(crate) address: String,
    /// What a client must trust, as by `SSL_CERT_FILE`.
    pub(crate) certificate: PathBuf,
}

impl Nginx {
    /// Runs one `server` block with these directives. Its files, such as `access.log`, go in `dir`.
    pub(crate) fn start(dir: &Path, directives: &str) -> Self {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let certificate = dir.join("certificate.pem");
        fs::create_dir_all(dir).unwrap();
        fs::write(&certificate, issued.cert.pem()).unwrap();
        fs::write(dir.join("key.pem"), issued.signing_key.serialize_pem()).unwrap();

        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path scratch;"))
            .concat();
        // A single process keeps the user's rights, and leaves no worker behind.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log access.log; {scratch}
                server {{
                    listen {address} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                    {directives}
                }}
            }}"
        );
        fs::write(dir.join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
        let nginx = Self { child: command.spawn().expect("no nginx"), address, certificate };
        let is_up = |_| {
            sleep(Duration::from_millis(20));
            TcpStream::connect(&nginx.address).is_ok()
        };
        assert!((0..500).any(is_up), "nginx did not start");
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
