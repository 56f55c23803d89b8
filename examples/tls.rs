//! Syncs over TLS, where the name in the client's certificate chooses the policy.
//!
//!     cargo run --example tls --features tokio

use std::error::Error;
use std::sync::Arc;

use dagsync::{Codec, MemoryStore, Policy, Pull, Push, Report, Session, future};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, crypto};
use tokio_rustls::{TlsAcceptor, TlsConnector};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The handshake has shown that our authority signed `certificate`, and that the client holds its key.
fn policy_for(certificate: &CertificateDer<'_>) -> Fallible<Policy> {
    let certificate = ParsedCertificate::try_from(certificate)?;
    Ok(match verify_server_name(&certificate, &"writer.test".try_into()?) {
        Ok(()) => Policy::default().push(true),
        Err(_) => Policy::default().expose("public/*".parse()?),
    })
}

async fn serve(tls: TlsAcceptor, socket: TcpStream, store: MemoryStore) -> Fallible<()> {
    socket.set_nodelay(true)?;
    let mut stream = tls.accept(socket).await?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let policy = policy_for(chain.first().ok_or("the client has no certificate")?)?;
    // A driver leaves a borrowed stream open.
    let outcome = future::run(Session::serve(policy), &mut stream, &store).await;
    _ = stream.shutdown().await;
    Ok(outcome.map(drop)?)
}

#[tokio::main]
async fn main() -> Fallible<()> {
    let crypto = Arc::new(crypto::aws_lc_rs::default_provider());
    let (authority, stranger) = (authority("ours")?, authority("another")?);
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone())?;

    let (chain, key) = issue(&authority, "server.test")?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.clone().into(), crypto.clone());
    let config = ServerConfig::builder_with_provider(crypto.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?);
    let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(chain, key)?));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        let store = MemoryStore::new();
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(tls.clone(), socket, store.clone()));
        }
    });

    let sync = async |issuer, user, session, store: &MemoryStore| -> Fallible<Report> {
        let (chain, key) = issue(issuer, user)?;
        let config = ClientConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots.clone());
        let tls = TlsConnector::from(Arc::new(config.with_client_auth_cert(chain, key)?));
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let stream = tls.connect("server.test".try_into()?, socket).await?;
        Ok(future::run(session, stream, store).await?)
    };
    let (push, pull) = (|| Session::push(Push::all()), || Session::pull(Pull::all()));

    let (writer, reader) = (MemoryStore::new(), MemoryStore::new());
    writer.commit(&"public/data".parse()?, writer.add(Codec::RAW, vec![7; 4 << 20]));
    writer.commit(&"private/notes".parse()?, writer.add(Codec::RAW, "a secret"));
    assert!(sync(&authority, "writer.test", push(), &writer).await?.is_ok());
    println!("the writer pushed {} blocks", writer.len());

    let pulled = sync(&authority, "reader.test", pull(), &reader).await?;
    println!("the reader sees {:?}", pulled.advertised.keys());
    assert_eq!((pulled.advertised.len(), reader.len()), (1, 2));

    for (issuer, user) in [(&authority, "reader.test"), (&stranger, "writer.test")] {
        println!("refused: {}", sync(issuer, user, push(), &reader).await.unwrap_err());
    }
    Ok(())
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Fallible<Authority> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

fn issue(
    authority: &Authority,
    name: &str,
) -> Fallible<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([name.to_owned()])?.signed_by(&key, authority)?;
    Ok((vec![certificate.der().clone()], key.serialize_der().try_into()?))
}
