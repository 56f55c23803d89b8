//! A tokio server that gives each connection its own policy, and drops those that fall idle.
//!
//!     cargo run --example tokio_server --features tokio

use std::error::Error;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use dagsync::{Codec, MemoryStore, Name, Policy, Pull, Push, Report, Session, Status, future};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::timeout;

type Outcome = Result<Report, Box<dyn Error + Send + Sync>>;

const IDLE: Duration = Duration::from_secs(60);

/// A client opens with one line that says who it is. The `tls` example has it proved.
async fn serve(socket: TcpStream, store: MemoryStore) -> Outcome {
    socket.set_nodelay(true)?;
    let (mut stream, mut user) = (BufReader::new(socket), String::new());
    timeout(IDLE, (&mut stream).take(64).read_line(&mut user)).await??;
    let policy = match user.trim_end() {
        "builder" => Policy::default().expose("builds/*".parse()?).push(true),
        _ => Policy::default().expose("public/*".parse()?),
    };

    let (mut session, activity) = (Session::serve(policy), Notify::new());
    let run = future::run_with(&mut session, stream, &store, |_| {
        activity.notify_one();
        ControlFlow::Continue(())
    });
    let idle = async { while timeout(IDLE, activity.notified()).await.is_ok() {} };
    tokio::select! {
        report = run => Ok(report?),
        () = idle => Err("the client fell idle".into()),
    }
}

async fn connect(server: SocketAddr, user: &str, session: Session, store: &MemoryStore) -> Outcome {
    let mut socket = TcpStream::connect(server).await?;
    socket.set_nodelay(true)?;
    socket.write_all(format!("{user}\n").as_bytes()).await?;
    Ok(future::run(session, socket, store).await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let store = MemoryStore::new();
    store.commit(&"public/readme".parse()?, store.add(Codec::RAW, "welcome"));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, peer)) = listener.accept().await {
            let serving = serve(socket, store.clone());
            tokio::spawn(async move { serving.await.inspect_err(|e| eprintln!("{peer}: {e}")) });
        }
    });

    let builder = MemoryStore::new();
    builder.commit(&"builds/nightly".parse()?, builder.add(Codec::RAW, "a binary"));
    let pushed = connect(address, "builder", Session::push(Push::all()), &builder).await?;
    println!("the builder's push: {:?}", pushed.status("builds/nightly"));
    assert!(pushed.status("builds/nightly").is_some_and(Status::is_ok));

    let guest = MemoryStore::new();
    let pulled = connect(address, "guest", Session::pull(Pull::all()), &guest).await?;
    println!("a guest sees {:?}", pulled.advertised.keys());
    assert!(pulled.advertised.keys().eq([&Name::new("public/readme")?]));

    let refusal = connect(address, "guest", Session::push(Push::all()), &guest).await.unwrap_err();
    println!("a guest's push: {refusal}");
    assert!(refusal.to_string().contains("does not accept pushes"));
    Ok(())
}
