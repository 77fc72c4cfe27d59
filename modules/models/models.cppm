// Ready-made language, sentence and speech models.
export module onednnl.models;
export import onednnl.text;
export import :language;
export import :options;
export import :reading;
export import :sentences;
export import :whisper;
