//! The export file, which every later release must read. See `docs/internals/architecture.md`.

use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use crc32fast::Hasher;
use foldhash::HashSet;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{ledger::keys, store::Revision};

const MAGIC: &[u8; 13] = b"semel export\n";
const VERSION: u32 = 1;
/// A block is written once it has this many bytes or items, so that it suits one request to etcd.
const BLOCK_BYTES: usize = 768 << 10;
const BLOCK_ITEMS: usize = 2000;
/// No value is as large as this, so a longer frame can only come from damage.
const MAX_FRAME_BYTES: u32 = 16 << 20;
/// No store counts this far. An import adds to the revision, and fences must not overflow.
const MAX_REVISION: Revision = 1 << 62;

/// The first frame.
#[derive(Clone, PartialEq, Message)]
struct Header {
    /// No fence that the ledger had given out is higher.
    #[prost(int64, tag = "1")]
    revision: Revision,
}

/// Each of the other frames. A block without items ends the file.
#[derive(Clone, PartialEq, Message)]
struct Block {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Item>,
}

/// A block whose items take no memory, for counting them before they are decoded.
#[derive(Message)]
struct Outline {
    #[prost(message, repeated, tag = "1")]
    items: Vec<()>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Item {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(message, optional, tag = "3")]
    pub lease: Option<Lease>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    /// Its id in the old store, which tells the items that share it.
    #[prost(sfixed64, tag = "1")]
    pub id: i64,
    #[prost(uint64, tag = "2")]
    pub seconds_left: u64,
}

/// How much of a file has been read or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub records: u64,
    /// Records count here too.
    pub entries: u64,
    pub bytes: u64,
}

/// Hears the totals after each block.
pub type Progress<'a> = &'a (dyn Fn(Totals) + Send + Sync);

/// The checksum and the totals of all the frames so far.
struct Tally<'a> {
    checksum: Hasher,
    totals: Totals,
    progress: Progress<'a>,
}

impl<'a> Tally<'a> {
    fn new(progress: Progress<'a>) -> Self {
        let totals = Totals { bytes: (MAGIC.len() + size_of::<u32>()) as u64, ..Totals::default() };
        Self { checksum: Hasher::new(), totals, progress }
    }

    /// Returns the frame's checksum. It covers all earlier frames too, so that none can go missing
    /// or change places.
    fn add_frame(&mut self, frame: &[u8]) -> u32 {
        self.totals.bytes += (frame.len() + 2 * size_of::<u32>()) as u64;
        self.checksum.update(&(frame.len() as u32).to_be_bytes());
        self.checksum.update(frame);
        self.checksum.clone().finalize()
    }

    fn add_items(&mut self, items: &[Item]) {
        let records = items.iter().filter(|item| item.key.starts_with(&keys::RECORDS));
        self.totals.records += records.count() as u64;
        self.totals.entries += items.len() as u64;
        (self.progress)(self.totals);
    }
}

pub struct Writer<'a, W> {
    output: W,
    tally: Tally<'a>,
    block: Block,
    block_bytes: usize,
}

impl<'a, W: AsyncWrite + Unpin> Writer<'a, W> {
    pub async fn begin(output: W, revision: Revision, progress: Progress<'a>) -> Result<Self> {
        let tally = Tally::new(progress);
        let mut writer = Self { output, tally, block: Block::default(), block_bytes: 0 };
        writer.write(&[&MAGIC[..], &VERSION.to_be_bytes()]).await?;
        writer.write_frame(&Header { revision }.encode_to_vec()).await?;
        Ok(writer)
    }

    pub async fn push(&mut self, item: Item) -> Result<()> {
        let bytes = item.encoded_len();
        if self.block_bytes + bytes > BLOCK_BYTES || self.block.items.len() == BLOCK_ITEMS {
            self.end_block().await?;
        }
        self.block_bytes += bytes;
        self.block.items.push(item);
        Ok(())
    }

    /// A file that was not finished is refused as cut short.
    pub async fn finish(mut self) -> Result<Totals> {
        self.end_block().await?;
        self.write_frame(&[]).await?;
        self.output.flush().await.context("cannot write the export")?;
        Ok(self.tally.totals)
    }

    async fn end_block(&mut self) -> Result<()> {
        if !self.block.items.is_empty() {
            self.write_frame(&self.block.encode_to_vec()).await?;
            self.tally.add_items(&self.block.items);
            self.block.items.clear();
            self.block_bytes = 0;
        }
        Ok(())
    }

    async fn write_frame(&mut self, frame: &[u8]) -> Result<()> {
        let checksum = self.tally.add_frame(frame);
        self.write(&[&(frame.len() as u32).to_be_bytes(), frame, &checksum.to_be_bytes()]).await
    }

    async fn write(&mut self, parts: &[&[u8]]) -> Result<()> {
        self.output.write_all(&parts.concat()).await.context("cannot write the export")
    }
}

pub struct Reader<'a, R> {
    input: R,
    tally: Tally<'a>,
    pub revision: Revision,
}

impl<'a, R: AsyncRead + Unpin> Reader<'a, R> {
    pub async fn begin(input: R, progress: Progress<'a>) -> Result<Self> {
        let mut reader = Self { input, tally: Tally::new(progress), revision: 0 };
        for expected in MAGIC {
            ensure!(reader.read().await? == [*expected], "this is not a file from `semel export`");
        }
        let version = u32::from_be_bytes(reader.read().await?);
        ensure!(
            version == VERSION,
            "the export has version {version}, so it is damaged or from a newer Semel; \
             this one reads version {VERSION}"
        );
        reader.revision = reader.read_frame(|frame| Ok(Header::decode(frame)?)).await?.revision;
        ensure!(reader.revision <= MAX_REVISION, "the export is damaged: its revision is too high");
        Ok(reader)
    }

    /// The items of the next block, or `None` once the whole file has proved sound.
    pub async fn block(&mut self) -> Result<Option<Vec<Item>>> {
        let items = self.read_frame(decode_items).await?;
        // A block is written in one request, and no store takes two writes of one key in a request.
        let keys: HashSet<_> = items.iter().map(|item| &item.key[..]).collect();
        ensure!(keys.len() == items.len(), "the export is damaged: it has a key twice");
        self.tally.add_items(&items);
        if !items.is_empty() {
            return Ok(Some(items));
        }
        let more = self.input.read(&mut [0]).await.context("cannot read the export")?;
        ensure!(more == 0, "the export is damaged: something follows its end");
        Ok(None)
    }

    pub fn totals(&self) -> Totals {
        self.tally.totals
    }

    async fn read_frame<T>(&mut self, decode: fn(Bytes) -> Result<T>) -> Result<T> {
        let offset = self.tally.totals.bytes;
        let damaged = || format!("the export is damaged, in the block at byte {offset}");
        let length = u32::from_be_bytes(self.read().await?);
        ensure!(length <= MAX_FRAME_BYTES, damaged());
        let mut frame = vec![0; length as usize];
        self.fill(&mut frame).await?;
        ensure!(u32::from_be_bytes(self.read().await?) == self.tally.add_frame(&frame), damaged());
        decode(frame.into()).with_context(damaged)
    }

    async fn read<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).await?;
        Ok(bytes)
    }

    async fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.input.read_exact(bytes).await.map(drop).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("the export is cut short or damaged"),
            _ => anyhow!(error).context("cannot read the export"),
        })
    }
}

fn decode_items(frame: Bytes) -> Result<Vec<Item>> {
    // An item of two bytes takes forty times that once it is decoded.
    let count = Outline::decode(&frame[..])?.items.len();
    ensure!(count <= BLOCK_ITEMS, "it has {count} items, and the most is {BLOCK_ITEMS}");
    Ok(Block::decode(frame)?.items)
}

/// Copies an export, and fails unless it is whole and sound.
pub async fn copy(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    progress: Progress<'_>,
) -> Result<Totals> {
    let mut reader = Reader::begin(input, progress).await?;
    let mut writer = Writer::begin(output, reader.revision, &drop).await?;
    while let Some(items) = reader.block().await? {
        for item in items {
            writer.push(item).await?;
        }
    }
    writer.finish().await
}
