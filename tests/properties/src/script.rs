//! The calls that `player.wat` makes.
//!
//! A script is the start of the player's memory: the addresses of the driver's steps and the tasks',
//! the bytes that steps point at, and the two lists. A step is a function and its four arguments.

/// A page that nothing else uses.
pub const SPARE: u32 = 0x1_0000;
pub const MEMORY_END: u32 = 0x5_0000;

#[derive(Clone, Copy)]
pub enum Function {
    Call = 1,
    Reply,
    Read,
    Write,
    ArgsGet,
    FdWrite,
    PollOneoff,
    RandomGet,
    ClockTimeGet,
    MemoryGrow,
    /// Takes a function's place in `attached.rs`, and the address of its arguments.
    FileCall,
}

pub type Step = (Function, [u32; 4]);

pub struct Script(Vec<u8>);

impl Script {
    pub fn new() -> Self {
        Self(vec![0; 8])
    }

    /// Returns the address and the length. Half a page is kept, which leaves room for the steps.
    pub fn place(&mut self, bytes: &[u8]) -> [u32; 2] {
        let address = self.0.len();
        self.0.extend(bytes.iter().take(SPARE as usize / 2 - address));
        [address as u32, bytes.len() as u32]
    }

    pub fn call(&mut self, request: &[u8], body: &[u8]) -> Step {
        let ([request, request_len], [body, body_len]) = (self.place(request), self.place(body));
        (Function::Call, [request, request_len, body, body_len])
    }

    pub fn into_argument(mut self, driver: &[Step], task: &[Step]) -> String {
        for (slot, steps) in [(0..4, driver), (4..8, task)] {
            let address = self.0.len() as u32;
            self.0[slot].copy_from_slice(&address.to_le_bytes());
            let words =
                steps.iter().flat_map(|&(function, [a, b, c, d])| [function as u32, a, b, c, d]);
            self.0.extend(words.chain([0]).flat_map(u32::to_le_bytes));
        }
        hex::encode(self.0)
    }
}
