//! Downloads through what the environment names, from servers on this machine alone.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use crate::support::{Desk, Ended};

/// Of "abc", which is what these servers have. That it is refused shows that it arrived.
const ARRIVED: &str = "its checksum is ba7816bf";

fn download(desk: &Desk, mirror: &str, variable: (&str, &str)) -> Ended {
    let mut run = desk.command(&format!(
        "run --data shakespeare --set data.path=set --set data.mirror={mirror}"
    ));
    for name in [
        "ALL_PROXY",
        "HTTPS_PROXY",
        "HTTP_PROXY",
        "NO_PROXY",
        "SSL_CERT_DIR",
    ] {
        run.env_remove(name).env_remove(name.to_lowercase());
    }
    run.envs([variable]).output().unwrap().into()
}

#[test]
fn a_download_goes_through_a_socks_proxy() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("socks5://{}", proxy.local_addr().unwrap());
    // It answers in place of the port that it is asked for, where nobody else does.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = silent.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut socket, _) = proxy.accept().unwrap();
        let (mut greeting, mut request) = ([0; 2], [0; 10]);
        socket.read_exact(&mut greeting).unwrap();
        socket.read_exact(&mut vec![0; greeting[1].into()]).unwrap();
        socket.write_all(&[5, 0]).unwrap();
        socket.read_exact(&mut request).unwrap();
        assert_eq!(request[8..], target.port().to_be_bytes());
        socket.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        (BufReader::new(&socket).lines()).find(|line| line.as_ref().unwrap().is_empty());
        socket
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc")
            .unwrap();
    });
    download(
        &Desk::new(),
        &format!("http://{target}"),
        ("ALL_PROXY", &address),
    )
    .ends(2, &[ARRIVED]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_download_trusts_the_systems_certificates_and_no_others() {
    let desk = Desk::new();
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command
            .args(arguments.split_whitespace())
            .current_dir(desk.path(""))
            .stderr(Stdio::null());
        command
    };
    for name in ["own", "other"] {
        let made = openssl(&format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem -addext subjectAltName=IP:127.0.0.1 \
             -addext basicConstraints=critical,CA:FALSE"
        ))
        .status();
        assert!(made.unwrap().success());
    }
    desk.write(
        "input.txt",
        "HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nabc",
    );
    let mut server = openssl("s_server -accept 127.0.0.1:0 -cert own.pem -key own.key -HTTP");
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let mirror = lines.find_map(|line| Some(line.ok()?.strip_prefix("ACCEPT ")?.to_owned()));
    let mirror = format!("https://{}", mirror.unwrap_or_default());
    let [trusted, other] =
        ["own.pem", "other.pem"].map(|it| download(&desk, &mirror, ("SSL_CERT_FILE", it)));
    server.kill().and_then(|()| server.wait()).unwrap();
    trusted.ends(2, &[ARRIVED]);
    assert!(
        !other
            .ends(2, &["certificate"])
            .stderr
            .contains("trying again")
    );
}
