namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Generic;
    using System.Linq;

    /// <summary>The settings of a LoRa modem, fixed when it starts to send or listen.</summary>
    public sealed class Modem
    {
        public double FrequencyHz, BandwidthHz;
        public int SpreadingFactor, CodingRate, PreambleSymbols, SyncWord, PayloadLength;
        public bool ImplicitHeader, HasCrc, LowDataRate, InvertsIq;

        /// <summary>A number of symbols in microseconds.</summary>
        public long Symbols(double count) => (long)Math.Round(count * (1 << SpreadingFactor) * 1e6 / BandwidthHz);

        /// <summary>The programmed preamble, the sync word and the start-of-frame delimiter.</summary>
        public long PreambleTime => Symbols(PreambleSymbols + 4.25);

        /// <summary>Datasheet 4.1.1.7, time on air.</summary>
        public long Airtime
        {
            get
            {
                var bits = 8 * PayloadLength - 4 * SpreadingFactor + 28 + (HasCrc ? 16 : 0) - (ImplicitHeader ? 20 : 0);
                var blocks = Math.Ceiling(bits / (4.0 * (SpreadingFactor - (LowDataRate ? 2 : 0))));
                return PreambleTime + Symbols(8 + Math.Max(0, blocks) * (CodingRate + 4));
            }
        }

        /// <summary>Whether this modem sees the other's chirps. It tolerates a quarter of its bandwidth.</summary>
        public bool Sees(Modem sender) =>
            sender.SpreadingFactor == SpreadingFactor && sender.BandwidthHz == BandwidthHz && sender.InvertsIq == InvertsIq
            && Math.Abs(sender.FrequencyHz - FrequencyHz) <= BandwidthHz / 4;

        /// <summary>Whether a payload decodes. An explicit header tells length, coding rate and CRC.</summary>
        public bool Decodes(Modem sender) =>
            sender.LowDataRate == LowDataRate
            && (!ImplicitHeader || (sender.PayloadLength, sender.CodingRate, sender.HasCrc) == (PayloadLength, CodingRate, HasCrc));

        public bool Disturbs(Modem other) =>
            other.SpreadingFactor == SpreadingFactor
            && Math.Abs(other.FrequencyHz - FrequencyHz) < (other.BandwidthHz + BandwidthHz) / 2;
    }

    public sealed class Frame
    {
        public Modem Modem;
        public byte[] Payload;
        public long Start;

        /// <summary>When the transmitter went off, or is going to.</summary>
        public long End;

        public long FullEnd => Start + Modem.Airtime;
    }

    /// <summary>The air between all boards. Each hears every other equally well, so nothing is captured.</summary>
    public static class Air
    {
        public const int RssiDbm = -80;
        public const int SnrDb = 9;

        public static event Action<Frame> Began;

        public static IEnumerable<Frame> Frames => frames;

        public static void Begin(Frame frame)
        {
            // A frame matters for as long as one that it overlapped may still be being decoded.
            var oldestLive = frames.Where(other => other.FullEnd + DecodingTime >= frame.Start).Append(frame).Min(other => other.Start);
            frames.RemoveAll(other => other.FullEnd < oldestLive);
            frames.Add(frame);
            Began?.Invoke(frame);
        }

        /// <summary>Whether a frame was on the air, and alone, all through a time.</summary>
        public static bool IsIntact(Frame frame, long from, long to) =>
            frame.End >= to
            && !frames.Any(other => other != frame && other.Start < to && other.End > from && other.Modem.Disturbs(frame.Modem));

        private const long DecodingTime = 100000;

        private static readonly List<Frame> frames = new List<Frame>();
    }
}
