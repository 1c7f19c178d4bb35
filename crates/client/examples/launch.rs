//! One launch of an app: builds a client, waits, and prints the record of its first request.
//!
//! `launch URL ADDRESS CA_FILE STATE_DIR WAIT_MS (warm | cold)`

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [url, address, roots, state, wait, start] = &args[..] else {
        return Err("usage: launch URL ADDRESS CA_FILE STATE_DIR WAIT_MS (warm | cold)".into());
    };
    let builder = fulmar::Client::builder().mode(fulmar::Mode::Http3).state_dir(state);
    let origin = fulmar::Origin::of(&url.parse()?)?;
    let builder = builder.resolve(origin.host(), origin.port(), address.parse()?);
    let client = builder.root_certificates(&std::fs::read(roots)?).build()?;
    if start == "warm" {
        client.warm_start();
    }
    tokio::time::sleep(Duration::from_millis(wait.parse()?)).await;

    let mut response = client.get(url).await?;
    response.body_mut().collect(1 << 20).await?;
    println!("{}", response.body().record().to_json());
    client.close().await;
    Ok(())
}
