//! Splits a shell script into its simple commands. It knows only the plainest syntax, and gives up on any other.

use std::{iter::Peekable, mem::take, str::Chars};

const KEYWORDS: [&str; 6] = ["if", "then", "elif", "else", "fi", "!"];
/// How many `$(...)` may lie in one another.
const DEEPEST: usize = 8;

/// With its quotes taken off. Variables stay as they are written, and `$()` stands for a command's output.
#[derive(Default)]
pub struct Command {
    pub words: Vec<String>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

/// All that a script might run, in whichever branch, pipe or substitution.
pub fn commands(script: &str) -> Option<Vec<Command>> {
    let mut reader = Reader { rest: script.chars().peekable(), commands: Vec::new(), open_ifs: 0 };
    reader.list(0)?;
    // A list of commands is one script, so an `if` may end in another item.
    (reader.open_ifs == 0).then_some(reader.commands)
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    commands: Vec<Command>,
    open_ifs: usize,
}

impl Reader<'_> {
    /// To the end of the script, or of the substitution that has begun.
    fn list(&mut self, depth: usize) -> Option<()> {
        let (mut command, mut is_continued) = (Command::default(), false);
        loop {
            self.skip_blanks();
            match self.rest.next_if(|c| "#\n;|&<>)".contains(*c)) {
                Some('#') => while self.rest.next_if(|c| *c != '\n').is_some() {},
                Some('\n' | ';') => self.end(take(&mut command))?,
                Some(sign @ ('|' | '&')) => {
                    let is_doubled = self.rest.next_if_eq(&sign).is_some();
                    (is_doubled || sign == '|').then_some(())?;
                    is_continued = true;
                    self.end(take(&mut command))?;
                }
                Some('<') => command.reads.push(self.target(depth)?),
                Some('>') if self.rest.next_if_eq(&'&').is_some() => {
                    self.target(depth).filter(|stream| ["1", "2"].contains(&stream.as_str()))?;
                }
                Some('>') => {
                    self.rest.next_if_eq(&'>');
                    command.writes.push(self.target(depth)?);
                }
                Some(_) => return self.end(command).filter(|()| depth > 0),
                None if self.rest.peek().is_none() => {
                    return self.end(command).filter(|()| depth == 0 && !is_continued);
                }
                None => {
                    let word = self.word(depth)?;
                    let is_stream = ["1", "2"].contains(&word.as_str()) && self.rest.peek() == Some(&'>');
                    command.words.extend((!is_stream).then_some(word));
                    is_continued = false;
                }
            }
        }
    }

    fn end(&mut self, mut command: Command) -> Option<()> {
        let keywords = command.words.iter().take_while(|word| KEYWORDS.contains(&word.as_str())).count();
        for keyword in command.words.drain(..keywords) {
            match keyword.as_str() {
                "if" => self.open_ifs += 1,
                "fi" => self.open_ifs = self.open_ifs.checked_sub(1)?,
                "!" => {}
                _ => (self.open_ifs > 0).then_some(())?,
            }
        }
        self.commands.push(command);
        Some(())
    }

    fn skip_blanks(&mut self) {
        loop {
            if self.rest.clone().take(2).eq(['\\', '\n']) {
                self.rest.nth(1);
            } else if self.rest.next_if(|c| [' ', '\t'].contains(c)).is_none() {
                return;
            }
        }
    }

    fn target(&mut self, depth: usize) -> Option<String> {
        self.skip_blanks();
        self.word(depth).filter(|word| !word.is_empty())
    }

    fn word(&mut self, depth: usize) -> Option<String> {
        let (mut word, mut is_quoted) = (String::new(), false);
        while let Some(c) = self.rest.next_if(|c| is_quoted || !" \t\n;|&<>)".contains(*c)) {
            match c {
                '`' => return None,
                '(' if !is_quoted => return None,
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    word.extend(std::iter::from_fn(|| self.rest.next_if(|c| *c != '\'')));
                    self.rest.next()?;
                }
                '\\' => match self.rest.next()? {
                    '\n' => {}
                    escaped if is_quoted && !"$`\"\\".contains(escaped) => word.extend(['\\', escaped]),
                    escaped => word.push(escaped),
                },
                '$' if self.rest.next_if_eq(&'(').is_some() => {
                    (depth < DEEPEST).then_some(())?;
                    self.list(depth + 1)?;
                    word.push_str("$()");
                }
                // In `$'...'`, quotes are escaped by other rules.
                '$' if !is_quoted && self.rest.peek() == Some(&'\'') => return None,
                _ => word.push(c),
            }
        }
        (!is_quoted).then_some(word)
    }
}
