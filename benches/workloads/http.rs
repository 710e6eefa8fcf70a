//! A server on loopback, and a client that costs little, since its work counts as the process's.

use std::future::pending;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::Value;
use state_server::Server;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

/// The server stops when it is dropped.
pub struct Served {
    pub address: SocketAddr,
    _server: JoinSet<std::io::Result<()>>,
}

impl Served {
    pub fn start(server: Server) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        let address = listener.local_addr()?;
        Ok(Self { address, _server: JoinSet::from_iter([server.serve_on(listener, pending())]) })
    }
}

/// The body of the reply. HTTP/1.0 has no chunks, so that is all until the connection closes.
/// A request with no body is a GET, and `token` may be empty.
async fn send(
    address: SocketAddr,
    token: &str,
    path: &str,
    body: &Value,
) -> Result<BufReader<TcpStream>> {
    let (method, body) =
        if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
    let head = format!(
        "{method} {path} HTTP/1.0\r\nhost: localhost\r\nx-api-key: {token}\r\ncontent-length: {}",
        body.len()
    );
    let mut connection = BufReader::new(TcpStream::connect(address).await?);
    connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    let mut head = String::new();
    while connection.read_line(&mut head).await? > 2 {}
    ensure!(head.starts_with("HTTP/1.0 20"), "{path}: {head}");
    Ok(connection)
}

pub async fn stream(
    address: SocketAddr,
    path: &str,
    body: &Value,
) -> Result<Lines<BufReader<TcpStream>>> {
    Ok(send(address, "", path, body).await?.lines())
}

pub async fn request(address: SocketAddr, token: &str, path: &str, body: &Value) -> Result<Value> {
    let mut reply = Vec::new();
    send(address, token, path, body).await?.read_to_end(&mut reply).await?;
    Ok(serde_json::from_slice(&reply).unwrap_or_default())
}
